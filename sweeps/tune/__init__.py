"""Ray and Ray Tune: the cluster, and the glue between Tune and the driver."""
