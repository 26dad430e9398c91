"""Result and event types."""
