"""Estimate the task models and the task transition matrix of a stream, to identify each task with fewer queries."""

from itertools import islice

import numpy as np

from sb3_maxent import SequentialTransfer
from sb3_maxent.sequential.families import cyclic_chain, objectworld, task_stream

tasks = objectworld(n_tasks=6, size=4)
for name, pre_eliminate in (("static", False), ("sequential", True)):
    transfer = SequentialTransfer(
        6, 16, 4, gamma=0.9, epsilon=0.5, startup_tasks=100, pre_eliminate=pre_eliminate, seed=0
    )
    stream = enumerate(islice(task_stream(cyclic_chain(6), seed=0), 120))
    results = [transfer.solve(tasks[index].sampler(seed)) for seed, index in stream]
    mean_query_count = np.mean([result.identification_queries for result in results[100:]])
    print(f"{name}: {mean_query_count:.0f} queries to identify a task")
