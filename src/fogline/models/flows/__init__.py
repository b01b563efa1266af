"""Transfers that share every link of their routes at once, each at its max-min fair rate.

Those on one route always have one rate, so they are kept together as a stream, with one sum of the bits
that each has sent. A change can reach other streams only through links that are full, so only the streams
that those join to it are solved again. Most changes touch no full link, and solve nothing.
"""
