"""The exports of tracing platforms. Each record is read as the OTLP span that the platform's own SDK would send."""
