"""The provider `gymnasium`. Nothing outside this folder imports Gymnasium."""
