"""Getting OTLP into a store. gRPC, HTTP and file import all end in one function, `ingest.ingest`."""
