"""What a cluster has left: `pools` sums it up, and `counting` says how many more of a pod would fit."""
