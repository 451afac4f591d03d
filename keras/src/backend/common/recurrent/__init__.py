"""What the implementations of recurrent layers share across backends."""
