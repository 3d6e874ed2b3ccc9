"""The windowed engine, which simulates one element at a time and needs no event queue.

An element's arrivals are known up to its horizon: the earliest time at which an upstream element
can still deliver a message. A visit merges the element's sorted inputs up to that horizon, serves
them in one loop, and appends each departure to an input of its next element.

A *process* is an element, or the generator of one node's messages. A *turn* is the FIFO channel
from one process to an element. A *sweep* visits the processes in a fixed order, so a cycle needs a
delay (lookahead) only on the turns that point backward in that order.
"""
