def catch_up(partition, journal, until=None):
    """Fold an only partition by hand, up to a position or else the journal's end."""
    until = until or journal.end(0)
    for records, reached in journal.read(0, partition.head.position, until):
        partition.apply(records, reached, until - reached)
