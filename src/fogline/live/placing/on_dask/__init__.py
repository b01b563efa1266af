"""Running tasks on Dask, through its client. Dask holds and moves the data, and fogline says where and when.

Each task is pinned to the worker that the policy chose, and is submitted once its inputs are there.
"""
