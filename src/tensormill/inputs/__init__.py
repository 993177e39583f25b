"""These modules turn what a user gives into blobs and a `JobSpec`, in the user's process."""
