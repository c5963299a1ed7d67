"""The worker. `supervisor` starts processes; in each, `feeder` claims, `slots` run and `settler` writes."""
