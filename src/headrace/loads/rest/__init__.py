"""Loads from REST APIs: a files.csv row with paging, or with a watermark parameter."""

from headrace.config.work import FileLoad
from headrace.loads.job import Job


def is_rest(load: FileLoad) -> bool:
    return bool(load.paging or load.watermark_parameter)


def run_rest_load(job: Job, load: FileLoad) -> None:
    from headrace.loads.rest.load import load_pages

    load_pages(job, load)
