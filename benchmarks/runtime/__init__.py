"""Scaling, slow links and the cost model."""
