"""The data folder, which is the truth about every job.

catalog.db        jobs, and where each chunk and piece lies in the two files below
jobs/ID.rows      the upload, as compressed chunks
jobs/ID.results   compressed pieces of results, in the order in which they came
"""
