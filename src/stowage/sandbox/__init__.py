"""A local cluster: a real control plane, with simulated nodes, device plugin and cloud."""
