"""Tables and figures from metric files. No backbone is ever loaded."""
