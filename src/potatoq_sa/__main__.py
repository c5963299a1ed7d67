from potatoq_sa.cli import main

main(prog_name="python -m potatoq_sa")
