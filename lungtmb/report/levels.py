from lungtmb.report.wording import LEVEL_NAMES, level_label

__all__ = ["LEVEL_NAMES", "level_label"]
