"""Low-traffic training: each node trains alone, and the nodes average their changes in rounds.

From the outside in:

    patches, frameworks   where PyTorch and the frameworks are changed
    refusals, collectives what cannot work this way, and what will make it slow
    replica               one process's model: its steps, and when it takes in a round
    rounds, followers     a node's decisions, which its first process makes for all of them
    exchange, agreement   one round between the nodes, and making their weights equal at the start
    recipe                how long a round is, and what is made of the mean change
    waiting               how a script waits for a round, and when it gives up
    tally                 the figures that the agent is told
    weights, codec        the model as one vector, and four bits for each number
    meeting, links        which ranks share a node, and the connections between them
    heap                  keeping the worker's memory from growing
"""
