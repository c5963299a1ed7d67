"""One module for each queue, imported only by its own interpreter. A job's one argument is its number.

install()                      makes the schema and opens the producer's connections
workers(task)                  interpreter arguments that start two worker processes in all
enqueue_each(task, numbers)    one call for each job
enqueue_many(task, numbers)    the queue's bulk call, where it has one
enqueue_shaped(numbers)        a batch of the jobs that `benchmarks.shapes` describes
UNFINISHED                     selects the jobs that a SQL database still holds
unfinished_in_redis(client)    whether Redis still holds any
commit_orders(clients, race)   each client commits an order and a job until the race is over

The task is "noop", async where that is the queue's fastest kind, or "noop_sync".
"""

INSERT_ORDER = "INSERT INTO orders (total) VALUES (42)"
