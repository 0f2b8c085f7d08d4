"""TFLite, converted from the SavedModel."""

import re
import warnings

import tensorflow as tf

from tfa_ext._runtime.stderr import muted
from tfa_ext.acting.reading import Untranslatable
from tfa_ext.export.base import Format, Job, require_agreement


class Lite(Format):
    file = "policy.tflite"

    def write(self, job: Job) -> None:
        with muted(), warnings.catch_warnings():  # The converter lists its ops.
            warnings.simplefilter("ignore")
            try:
                model = tf.lite.TFLiteConverter.from_saved_model(str(job.folder)).convert()
                serve = tf.lite.Interpreter(model_content=model).get_signature_runner()
                require_agreement(lambda inputs: serve(**inputs), job.cases)
            except Untranslatable:
                raise
            except Exception as error:  # The converter's own exception class is not public.
                ops = ", ".join(dict.fromkeys(re.findall(r"'(tf\.\w+)' op", str(error))))
                reason = str(error).strip().splitlines()[-1][:200]
                raise Untranslatable(f"the op {ops}" if ops else f"this policy: {reason}") from None
        (job.folder / self.file).write_bytes(model)
