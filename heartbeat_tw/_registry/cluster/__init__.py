"""
One registry on several daemons, through ZooKeeper.

Each daemon runs the ordinary core on the beats that it hears, and writes its verdict on a member,
its voice, into that member's entry. Every daemon serves the best voice of every entry. Entries
change only by compare-and-set, so ZooKeeper's order settles every race and no clocks are compared.

    PATH/shards/NNN      entries, one to a line; `shards` itself holds the format version
    PATH/daemons/NAME-*  ephemeral: a daemon that is running
    PATH/alerts/a-*      alerts for the webhooks; `alerts` itself holds how far each has got
"""
