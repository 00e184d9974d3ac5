"""Delivers calls through NATS and RabbitMQ."""
