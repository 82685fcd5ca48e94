"""What a person touches. No analysis happens here, and none in the JavaScript."""
