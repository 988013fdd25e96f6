"""What makes the physics fast: SIMD vectors, dual numbers, tracing, threads and devices."""
