"""The ingress, a proxy on the public ports. It checks, queues and retries requests for Triton.

`service` opens the ports. `http` and `grpc` answer them, and share the state in `front`. A request
passes `checks` or `grpc_checks`, waits in a `queue`, and is logged by `records`.
"""
