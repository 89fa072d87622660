"""A Celery task: celery -A tasks worker. To give it one job: python tasks.py USER TEXT"""

import os
import sys

import jobs
from celery import Celery

app = Celery("tasks", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])


@app.task(bind=True, name="support")
def support(task, user, text):
    return jobs.support(user, text)


if __name__ == "__main__":
    print(support.delay(*sys.argv[1:]).get(timeout=100))
