"""Any recorder that is a proxy. It starts this process, and sees no function call."""

import os

import openai
from work import asker


def record(work):
    work(asker(openai.OpenAI(api_key="none", base_url=os.environ["OPENAI_BASE_URL"])), lambda function: function)
