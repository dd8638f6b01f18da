"""The solution: queries, storage, summaries and plots."""
