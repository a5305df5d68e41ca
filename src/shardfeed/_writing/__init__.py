"""Writing datasets: conversion and the Writer."""
