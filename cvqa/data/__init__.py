"""From users' files to a task stream: readers, images, splits and generated scenes."""
