"""What operators may ask and do. Each module holds its messages, their replies and their handlers."""
