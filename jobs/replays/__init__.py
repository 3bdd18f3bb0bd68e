"""Plays past jobs through the scheduler again, with other policies or other nodes.

records, player, resizing, stranding, summary, comparison     know no Django and no clock
history, scenarios                                            read the jobs, nodes and policies
runs, child, tasks                                            queue each run, and work it out in a process of its own
"""
