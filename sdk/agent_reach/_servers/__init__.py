"""What only the servers and reachctl share. The SDK's own wheel leaves it out."""
