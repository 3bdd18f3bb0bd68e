"""Suggests limits: finds the simplest policies that would have shortened a period's waits.

diagnosis    why the jobs waited, and so which rules could matter
remedies     the family of rules, and the documents that hold them
evidence     what a change gains and costs, and whether that can be believed
search       which candidates are played, and which one is offered
"""
