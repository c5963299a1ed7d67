from potatoq_sa.worker.command import worker

worker(prog_name="python -m potatoq_sa.worker")
