"""The same work in other libraries. Each script prints one line of JSON."""
