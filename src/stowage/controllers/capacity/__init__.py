"""The `capacity` component. Every replica answers `/capacity`, and the leader keeps CapacityReports current."""
