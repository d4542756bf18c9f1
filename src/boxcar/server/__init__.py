"""Finding, starting and supervising Triton.

`supervisor` has the loop, and `triton_supervisor` adds the models to it. `specs` reads what the
repository wants, `watchdog` finds faults, `plan` decides what to do, and `changes` does it.
"""
