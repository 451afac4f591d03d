import os
import runpy
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from absl.testing import parameterized

from keras.src import testing
from keras.src.backend.common.global_state import clear_session
from keras.src.backend.common.recurrent import cudnn_fallback as setting


def policy_at_import(value):
    with (
        mock.patch.dict(os.environ, KERAS_CUDNN_FALLBACK=value),
        mock.patch("keras.src.api_export.keras_export", lambda _: lambda f: f),
    ):
        return runpy.run_path(setting.__file__)["_policy"]


class CudnnFallbackTest(testing.TestCase):
    @parameterized.parameters(
        ("", "warn"), ("ERROR", "error"), ("Allow ", "allow")
    )
    def test_environment_variable(self, value, expected):
        self.assertEqual(policy_at_import(value), expected)

    def test_bad_values_name_the_choices(self):
        choices = "'allow', 'warn', 'error'"
        with self.assertRaisesRegex(ValueError, f"{choices}.*FALLBACK='1'"):
            policy_at_import("1")
        with self.assertRaisesRegex(ValueError, f"{choices}.*policy=None"):
            setting.set_cudnn_fallback(None)

    def test_scope_restores_after_an_error(self):
        with setting.cudnn_fallback_scope("allow"):
            with self.assertRaises(KeyError):
                with setting.cudnn_fallback_scope("error"):
                    self.assertEqual(setting.cudnn_fallback(), "error")
                    raise KeyError
            self.assertEqual(setting.cudnn_fallback(), "allow")

    def test_holds_across_threads_and_sessions(self):
        with (
            setting.cudnn_fallback_scope("error"),
            ThreadPoolExecutor() as pool,
        ):
            clear_session(free_memory=False)
            self.assertEqual(setting.cudnn_fallback(), "error")
            self.assertEqual(
                pool.submit(setting.cudnn_fallback).result(), "error"
            )

    def test_overlapping_scopes_of_two_threads(self):
        before, policies = setting.cudnn_fallback(), ("error", "allow")
        scopes = [setting.cudnn_fallback_scope(p) for p in policies]
        threads = [self.enterContext(ThreadPoolExecutor(1)) for _ in scopes]
        for thread, scope in zip(threads, scopes):
            thread.submit(scope.__enter__).result()
        for thread, scope, policy in zip(threads, scopes, policies):
            seen = thread.submit(setting.cudnn_fallback).result()
            self.assertEqual(seen, policy)
            thread.submit(scope.__exit__, None, None, None).result()
        self.assertEqual(setting.cudnn_fallback(), before)
