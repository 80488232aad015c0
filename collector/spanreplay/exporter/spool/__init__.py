"""The spool: files on disk in which records wait until a receiver has acknowledged them.

This is format v1, which later versions must go on delivering. Folders have mode 700 and files 600, and no token is
written.

    v1-HOST-PORT-SIGNAL-HASH/       One receiver. The hash covers the URL and the headers, so tenants stay apart.
                                    It leaves out a spanreplay token, so that one can be replaced.
    v1-HOST-PORT-SIGNAL-HASH-HASH/  The same with other credentials, which only the second hash covers.
                                    An exporter with a spanreplay token takes these over as mistakes.
    v1-store-SIGNAL-HASH/           One store, while it is unavailable.
      NANOSECONDS-WRITER.pb.zst     zstd frames with checksums, each an OTLP export request in protobuf.
      .WRITER.lock                  Locked for as long as that process lives.
"""
