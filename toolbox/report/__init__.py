"""Pictures, plots and the page that explain a model to people."""
