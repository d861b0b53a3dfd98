"""Prints a links folder, which is plain Parquet: python examples/show_links.py LINKS"""

import sys

import pyarrow.parquet as pq

for link in pq.read_table(sys.argv[1]).to_pylist():
    answer = f"{link['entity_id']} {link['entity_name'] or ''}"
    print(f"{link['doc_id']:6} {link['confidence']:.2f}  {answer:28} {link['mention']}")
