"""Memory, routers, pooling and calibration. Tables go in; no backbone is ever loaded."""
