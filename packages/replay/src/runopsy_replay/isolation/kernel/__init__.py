"""What the kernel does for an isolation without namespaces: it refuses, and it tells us what was attempted."""
