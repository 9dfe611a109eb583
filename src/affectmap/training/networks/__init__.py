"""Network heads. Only this package imports torch, and only training imports this package."""
