"""A callback that runs inside LiteLLM, and appends each request to two files in the folder LOGS.

standard.jsonl holds the payload that LiteLLM's logging callbacks get. spend.jsonl holds the rows that it would put in
its database's table of spend logs, as made by its own function, since the tests run no database.
"""

import json
import os
from pathlib import Path

from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy.spend_tracking.spend_tracking_utils import get_logging_payload


def _append(name, record):
    with Path(os.environ["LOGS"], name).open("a") as file:
        file.write(json.dumps(record, default=str) + "\n")


class FileLogger(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        _append("spend.jsonl", get_logging_payload(kwargs, response_obj, start_time, end_time))
        _append("standard.jsonl", kwargs["standard_logging_object"])

    async def async_log_failure_event(self, kwargs, response_obj, start_time, end_time):
        _append("standard.jsonl", kwargs["standard_logging_object"])


logger = FileLogger()
