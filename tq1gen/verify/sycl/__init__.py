"""The rungs that are SYCL's own."""
