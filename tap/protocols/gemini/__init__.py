"""Google's generateContent, on Google AI and on Vertex AI."""
