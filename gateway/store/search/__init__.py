"""Finding stored responses by their words, model, status and time.

Each response has an entry with its distinct terms. A tenant's entries form blocks of a few hundred, in about
the order of time, and a full block has a Bloom filter of all its terms. A search goes through the blocks from
the newest, and reads the entries of only those whose filter may have every term.

The databases' own text indexes do not fit: SQLite's keeps a deleted row's words in the file until a later
merge, and PostgreSQL's cannot give the newest matches of a common word without reading them all.
"""
