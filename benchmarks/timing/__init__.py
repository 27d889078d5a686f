"""The parts that the benchmarks of speed share."""
