"""Choose a policy's networks before they are built, and adapt their outputs after."""
