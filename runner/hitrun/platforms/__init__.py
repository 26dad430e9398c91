"""What the vendors define: attributes, errors, masks and the inventory. Starts no process."""
