"""What a call does to the world, and what the gate does about it. Values in, decisions out."""
